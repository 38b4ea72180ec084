"""The default method: closed-form estimators on the features of a frozen backbone."""

from dataclasses import dataclass

from blemish.serialization.schema import declare_schema
from blemish.teaching.method import Method


@declare_schema("features_method", "")
@dataclass(frozen=True, kw_only=True)
class FeaturesMethod(Method):
    name = "features"
    min_class_count = 1
    augmented_count = 40  # augmentation compensates for few images; beyond this it only costs time
