"""Datasets and loaders."""

from heddle.data._datasets import Dataset, TensorDataset
from heddle.data._files import (
    CsvDataset,
    ImageFolder,
    JsonlDataset,
    SqliteDataset,
    TokenDataset,
    decode_image,
    read_image,
)
from heddle.data._loader import Loader, Padding, default_collate

__all__ = [
    "CsvDataset",
    "Dataset",
    "ImageFolder",
    "JsonlDataset",
    "Loader",
    "Padding",
    "SqliteDataset",
    "TensorDataset",
    "TokenDataset",
    "decode_image",
    "default_collate",
    "read_image",
]
