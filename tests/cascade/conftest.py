import numpy as np
import pytest

from data_loaders import load_faces
from explorer import AttentionCascade
from explorer.experiments.splits import split_by_share


@pytest.fixture(scope="session")
def faces():
    """Small training and test sets of different people: (images, labels, groups) each."""
    data = load_faces(width=48)
    train, test = split_by_share(data.labels, data.groups, 0.3, seed=0)
    return [(data.images[rows], data.labels[rows], data.groups[rows]) for rows in (train[::3], test[::5])]


@pytest.fixture(scope="session", params=["paper", "tuned"])
def model(request, faces):
    make = AttentionCascade if request.param == "paper" else AttentionCascade.tuned
    return make(random_state=0).fit(*faces[0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)
