import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from estimators.rounding import GumbelRounding, SigmoidRounding, ThresholdRounding, as_rounding

EVEN = [[0, 1, 2, 3], [-0.3, -0.2, -0.1], [0, 1], [7]]
UNEVEN = [[5, 0, 1], [0, 1], [-2000, 0, 10, 4000]]


@pytest.fixture(autouse=True)
def fixed_seed():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def scrambled(layer):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return layer.double()


def relaxed_values():
    return torch.linspace(-0.45, 3.45, 53, dtype=torch.float64)[:, None].requires_grad_()


def sigmoid_slope(position, threshold, slope):
    sigma = expit(slope * (position - np.floor(position) - threshold))
    return sigma * (1 - sigma) * slope


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("name", "levels"),
    [(name, EVEN) for name in ("auto", "sigmoid", "gumbel", "threshold")]
    + [("auto", UNEVEN), ("gumbel", UNEVEN)],
)
def test_every_output_is_exactly_admissible(name, levels, training):
    layer = scrambled(as_rounding(name).build(levels, 3)).train(training)
    relaxed = torch.randn(200, len(levels)).double() * torch.logspace(-2, 6, 200)[:, None]
    values = layer(relaxed.requires_grad_(), torch.randn(200, 3).double()).detach()
    for column, admissible in zip(values.T, levels, strict=True):
        assert set(column.tolist()) <= set(admissible)


@pytest.mark.parametrize("name", ["auto", "sigmoid", "gumbel", "threshold"])
def test_an_untrained_layer_evaluates_to_the_nearest_value(name):
    relaxed = 2 * torch.randn(300, len(EVEN))
    values = as_rounding(name).build(EVEN, 3).eval()(relaxed, torch.randn(300, 3)).detach()
    for column, given, admissible in zip(values.T, relaxed.T, map(np.array, EVEN), strict=True):
        nearest = admissible[np.abs(given.numpy()[:, None] - admissible).argmin(1)]
        np.testing.assert_allclose(column, nearest, rtol=1e-6)


def test_sigmoid_gradient_follows_the_paper():
    relaxed = relaxed_values()
    SigmoidRounding(slope=7).build([range(4)], 0)(relaxed, None).sum().backward()
    np.testing.assert_allclose(relaxed.grad, sigmoid_slope(relaxed.detach().numpy(), 0.5, 7))


def test_gumbel_gradient_follows_the_paper():
    levels, temperature = np.array([0.0, 1.0, 5.0]), 0.7
    layer = GumbelRounding(temperature, pull=0).build([levels], 3).double()
    layer.scores.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    log_scores = torch.randn(40, 3, dtype=torch.float64, requires_grad=True)
    torch.manual_seed(1)
    values = layer(torch.zeros(40, 1).double(), log_scores)
    values.sum().backward()

    torch.manual_seed(1)
    noise = -np.log(-np.log(torch.rand(40, 3, dtype=torch.float64).numpy()))
    shares = softmax((log_scores.detach().numpy() + noise) / temperature, axis=1)
    np.testing.assert_array_equal(values.detach()[:, 0], levels[shares.argmax(1)])
    expected = shares * (levels - (shares @ levels)[:, None]) / temperature
    np.testing.assert_allclose(log_scores.grad, expected, atol=1e-12)


def test_threshold_gradient_follows_the_paper():
    layer = scrambled(ThresholdRounding(slope=6).build([range(-5, 9)], 2))
    outputs = []
    layer.network.register_forward_hook(lambda _, __, output: outputs.append(output))
    relaxed = relaxed_values()
    values = layer(relaxed, torch.randn(len(relaxed), 2).double())
    (gradient,) = torch.autograd.grad(values.sum(), outputs)

    correction, logit = outputs[0].detach().numpy().T
    position, threshold = relaxed.detach().numpy()[:, 0] + correction, expit(logit)
    rounded = np.where(position % 1 < threshold, np.floor(position), np.ceil(position))
    np.testing.assert_array_equal(values.detach()[:, 0], rounded)
    slope = sigmoid_slope(position, threshold, 6)
    np.testing.assert_allclose(gradient[:, 0], slope)
    np.testing.assert_allclose(gradient[:, 1], -slope * threshold * (1 - threshold))


@pytest.mark.parametrize("name", ["sigmoid", "threshold"])
def test_a_layer_for_even_values_refuses_uneven_ones(name):
    with pytest.raises(ValueError, match=r"input 0 has \[0.0, 1.0, 5.0\].*gumbel"):
        as_rounding(name).build(UNEVEN, 3)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="rounding must be one of"):
        as_rounding("floor")
    with pytest.raises(ValueError, match="temperature must be positive"):
        GumbelRounding(temperature=0).build(EVEN, 3)
    with pytest.raises(ValueError, match="a value for each input"):
        SigmoidRounding().build([[]], 3)
