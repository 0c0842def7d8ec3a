"""The C functions behind a program's larger instructions. ``real`` is the exported precision."""

#: Each of these maps one group, x[0..length), to y.
GROUPED = {
    "sum": """
static inline void ltof_sum(real *restrict y, const real *restrict x, int length)
{
    y[0] = 0;
    for (int k = 0; k < length; k++) y[0] += x[k];
}""",
    "amax": """
static inline void ltof_amax(real *restrict y, const real *restrict x, int length)
{
    y[0] = x[0];
    for (int k = 1; k < length; k++) y[0] = y[0] < x[k] ? x[k] : y[0];
}""",
    "cumsum": """
static inline void ltof_cumsum(real *restrict y, const real *restrict x, int length)
{
    y[0] = x[0];
    for (int k = 1; k < length; k++) y[k] = y[k - 1] + x[k];
}""",
    "sort": """
static inline void ltof_sort(real *restrict y, const real *restrict x, int length)
{
    for (int k = 0; k < length; k++) {
        int i = k;
        for (; i > 0 && y[i - 1] > x[k]; i--) y[i] = y[i - 1];
        y[i] = x[k];
    }
}""",
    "water_level": """
/* The t at which the parts of x above t sum to 1 (Michelot, 1986). */
static inline void ltof_water_level(real *restrict y, const real *restrict x, int length)
{
    for (y[0] = -INFINITY;;) {
        real total = -1, count = 0;
        for (int k = 0; k < length; k++) {
            total += x[k] >= y[0] ? x[k] : 0;
            count += x[k] >= y[0];
        }
        if (!(total / count > y[0])) return;
        y[0] = total / count;
    }
}""",
    "linear": """
/* y = bias + x W. Inputs that a ReLU zeroed are skipped, and four rows go at a time. */
static inline void ltof_linear_WEIGHT(
    real *restrict y, const real *restrict x, int length, int width, const WEIGHT *restrict W,
    const real *restrict bias, int *restrict used)
{
    int n = 0, j = 0;
    for (int k = 0; k < length; k++) {
        used[n] = k;
        n += x[k] != 0;
    }
    for (int i = 0; i < width; i++) y[i] = bias ? bias[i] : 0;
    for (; j + 4 <= n; j += 4) {
        const int *k = used + j;
        const WEIGHT *p = W + k[0] * width, *q = W + k[1] * width;
        const WEIGHT *r = W + k[2] * width, *s = W + k[3] * width;
        const real a = x[k[0]], b = x[k[1]], c = x[k[2]], d = x[k[3]];
        for (int i = 0; i < width; i++) y[i] += (a * p[i] + b * q[i]) + (c * r[i] + d * s[i]);
    }
    for (; j < n; j++)
        for (int i = 0; i < width; i++) y[i] += x[used[j]] * W[used[j] * width + i];
}""",
    "trees": """
/* The sum of the leaves that x reaches in complete binary trees, whose nodes are in heap order. */
static inline void ltof_trees_WEIGHT(
    real *restrict y, const real *restrict x, int width, long count, long splits,
    const unsigned short *columns, const real *thresholds, const WEIGHT *restrict leaves)
{
    for (int i = 0; i < width; i++) y[i] = 0;
    for (long t = 0; t < count; t++, columns += splits, thresholds += splits) {
        long node = 0;
        while (node < splits) node = 2 * node + 1 + (x[columns[node]] > thresholds[node]);
        const WEIGHT *leaf = leaves + (t * (splits + 1) + node - splits) * width;
        for (int i = 0; i < width; i++) y[i] += leaf[i];
    }
}""",
}

#: `ltof_gym.solvers.native.active_set.project_onto_faces` for one row.
PROJECTION = """
/* Removes an active face, and makes the Cholesky factor triangular again by Givens rotations. */
static void ltof_drop_face(real *factor, int stride, int *active, int size, int position)
{
    for (int i = position; i < size - 1; i++) {
        active[i] = active[i + 1];
        for (int j = 0; j < i + 2; j++) factor[i * stride + j] = factor[(i + 1) * stride + j];
    }
    for (int j = position; j < size - 1; j++) {
        const real *top = factor + j * stride + j, length = hypot(top[0], top[1]);
        const real cosine = top[0] / length, sine = top[1] / length;
        for (int i = j; i < size - 1; i++) {
            real *pair = factor + i * stride + j;
            const real left = pair[0], right = pair[1];
            pair[0] = cosine * left + sine * right;
            pair[1] = cosine * right - sine * left;
        }
    }
}

/* y is the point nearest to x within `count` faces, by Goldfarb and Idnani's dual active-set
 * method; or x itself if there is none. */
static void ltof_project(
    real *restrict y, const real *restrict x, const real *restrict sides, int n, int count,
    int rank, const real *restrict matrix, const real *restrict gram, const real *restrict moves,
    const real *restrict tolerance, real *restrict work, int *restrict active)
{
    const int stride = rank + 1;
    real *excess = work, *dual = excess + count, *weights = dual + count, noise = 0;
    real *factor = weights + stride;
    int size = 0, entering = -1;
    for (int i = 0; i < count; i++) excess[i] = -sides[i], dual[i] = 0;
    for (int j = 0; j < n; j++) {
        y[j] = x[j];
        for (int i = 0; i < count; i++) excess[i] += x[j] * matrix[j * count + i];
    }
    for (long taken = 1;; taken++) {
        if (entering < 0) {
            real worst = 0;
            for (int i = 0; i < count; i++)
                if (excess[i] > worst && excess[i] > tolerance[i] && dual[i] == 0)
                    worst = excess[i], entering = i;
            if (entering < 0) break;
            noise = fmax(noise, 1e-10 * (1 + worst));
        }
        real *column = factor + size * stride, slope = gram[entering * count + entering];
        for (int i = 0; i < size; i++) {
            real total = gram[entering * count + active[i]];
            for (int j = 0; j < i; j++) total -= factor[i * stride + j] * column[j];
            weights[i] = column[i] = total / factor[i * stride + i];
            slope -= column[i] * column[i];
        }
        for (int i = size - 1; i >= 0; i--) {
            weights[i] /= factor[i * stride + i];
            for (int j = 0; j < i; j++) weights[j] -= factor[i * stride + j] * weights[i];
        }
        real step = slope > 1e-11 && size < rank ? excess[entering] / slope : INFINITY;
        int leaving = -1;
        for (int i = 0; i < size; i++)
            if (weights[i] > 1e-13 && dual[active[i]] < step * weights[i])
                step = dual[active[i]] / weights[i], leaving = i;
        if (taken > 20 + 10L * count || (isinf(step) && excess[entering] >= noise)) return;
        if (isinf(step)) { /* The active faces imply this one; rounding alone exceeds it. */
            excess[entering] = 0, entering = -1;
            continue;
        }
        active[size] = entering, weights[size] = -1;
        for (int k = 0; k <= size; k++) {
            const real change = step * weights[k], *row = gram + active[k] * count;
            dual[active[k]] -= change;
            for (int i = 0; i < count; i++) excess[i] += change * row[i];
        }
        if (leaving >= 0) {
            dual[active[leaving]] = 0;
            ltof_drop_face(factor, stride, active, size--, leaving);
        } else
            column[size++] = sqrt(slope), entering = -1;
    }
    for (int k = 0; k < size; k++)
        for (int j = 0; j < n; j++) y[j] -= dual[active[k]] * moves[active[k] * n + j];
}"""
