"""The families of networks. Each has a folder with its genome, its architecture, its nn.Module and its cost."""

from avidity.models.base import Architecture, Cost, Genome
from avidity.models.layout import layout_on, to_device
from avidity.models.network import Network, Preprocess
from avidity.models.registry import AnyArchitecture, AnyGenome, build_network, cost_of
