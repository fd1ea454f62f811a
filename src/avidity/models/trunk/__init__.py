"""The family of pretrained networks: a timm backbone, which run folders call a trunk, with a linear head."""
