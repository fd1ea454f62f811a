"""The stage of `auto` that tries pretrained backbones. docs/pretrained.md explains it."""
