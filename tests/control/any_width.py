import numpy as np
from sklearn.utils import check_array

from ltof_gym.systems import LinearSystem


class AnyWidth:
    """scikit-learn's checks choose the width of X, so the plant is made to match it."""

    def fit(self, X, y=None):
        width, system = check_array(X).shape[1], self.system
        self.system = LinearSystem(0.5 * np.eye(width), np.ones(width), None, None, Q=1, R=1)
        try:
            return super().fit(X, y)
        finally:
            self.system = system
