"""The first 100 images of MNIST, and readers for labelled images.

Each reader returns bytes shaped [image, channel, height, width], and whole-number labels.
"""

from .folder import BUILT_IN, folder_files, read_folder
from .idx import read_idx
from .labelled import DataError

__all__ = ["BUILT_IN", "DataError", "folder_files", "read_folder", "read_idx"]
