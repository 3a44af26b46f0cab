import numpy as np
import pytest

from data_loaders import load_face_parts
from explorer.cengji import Cengji


@pytest.fixture(scope="session")
def sample():
    return load_face_parts()


@pytest.fixture(scope="session")
def pretrained():
    return Cengji.pretrained()


@pytest.fixture(scope="session")
def unseen(sample, pretrained):
    """A few held-out faces and non-faces, and faces with their upper or lower half blanked."""
    images = sample.images[pretrained.unseen(sample.groups)[::15]]
    upper, lower = images[:6].copy(), images[:6].copy()
    upper[:, :48], lower[:, 48:] = 128, 128
    return np.concatenate([images, upper, lower])


@pytest.fixture(scope="session")
def few(sample):
    """Arguments for a quick fit: three faces and three non-faces from each of ten people."""
    rows = np.concatenate(
        [
            np.flatnonzero((sample.groups == person) & (sample.labels == label))[:3]
            for person in range(1, 11)
            for label in (0, 1)
        ]
    )
    return {
        "images": sample.images[rows],
        "y": sample.labels[rows],
        "parts": sample.parts[rows],
        "groups": sample.groups[rows],
    }
