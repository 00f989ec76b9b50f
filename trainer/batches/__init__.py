"""From rows of the feature table to standardized batches on the device."""
