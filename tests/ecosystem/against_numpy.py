"""Prints which checks of scikit-learn and SciPy give NumPy's results on the device in argv.

It is a program of its own because SciPy must see SCIPY_ARRAY_API before its first import.
"""

import json
import sys
import traceback

import numpy as np
import scipy.fft
import scipy.special
import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import ingle

CHECKS = {
    "StandardScaler": lambda x, y: StandardScaler().fit_transform(x),
    "PCA": lambda x, y: PCA(8, svd_solver="full").fit_transform(x),
    "PCA by eigenvalues": lambda x, y: PCA(8, svd_solver="covariance_eigh").fit(x).transform(x),
    "Ridge": lambda x, y: Ridge(solver="svd").fit(x, y).predict(x),
    "LDA": lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
    "LDA labels": lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict(x),
    "softmax": lambda x, y: scipy.special.softmax(x, axis=1),
    "rfft": lambda x, y: scipy.fft.rfft(x),
}


def compare(check, arrays, device):
    expected = check(*arrays)
    with sklearn.config_context(array_api_dispatch=True):
        result = check(*(ingle.asarray(array, device=device) for array in arrays))
    assert result.device == device
    np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=2e-4 * abs(expected).max())


def outcome(check, device):
    images, labels = load_digits(return_X_y=True)
    try:
        compare(check, (images.astype(np.float32), labels.astype(np.int32)), device)
    except Exception:
        return traceback.format_exc()
    return "ok"


if __name__ == "__main__":
    target = ingle.Device(sys.argv[1])
    print(json.dumps({name: outcome(check, target) for name, check in CHECKS.items()}))
