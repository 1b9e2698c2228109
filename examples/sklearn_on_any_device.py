"""Classify handwritten digits with scikit-learn, computing on whichever device Ingle chooses.

pip install scikit-learn
INGLE_DEVICE=cuda python examples/sklearn_on_any_device.py
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this once, when scikit-learn imports it.

import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ingle


def accuracy(train_images, test_images, train_labels, test_labels):
    model = make_pipeline(
        StandardScaler(), PCA(40, svd_solver="full"), LinearDiscriminantAnalysis()
    )
    return model.fit(train_images, train_labels).score(test_images, test_labels)


def main():
    images, labels = load_digits(return_X_y=True)
    arrays = train_test_split(images.astype("float32"), labels.astype("int32"), random_state=0)
    print(f"accuracy with NumPy: {accuracy(*arrays):.2%}")
    tensors = [ingle.asarray(array) for array in arrays]
    with sklearn.config_context(array_api_dispatch=True):
        print(f"accuracy on {tensors[0].device}: {accuracy(*tensors):.2%}")


if __name__ == "__main__":
    main()
