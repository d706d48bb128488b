"""Finds every workload identity of a cluster, and all that each can reach. It changes nothing."""

from provision.reconcile.discovery.inventory import Inventory, take_inventory
from provision.reconcile.discovery.links import Link, Search
from provision.reconcile.discovery.reach import Reach
from provision.reconcile.discovery.read import read_estate

__all__ = ["Inventory", "Link", "Reach", "Search", "read_estate", "take_inventory"]
