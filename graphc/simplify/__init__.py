"""Every pass from graph to graph but derivatives and batching. `pipeline` lists them."""

from graphc.simplify.pipeline import compute, finish, prepare, prune

__all__ = ["compute", "finish", "prepare", "prune"]
