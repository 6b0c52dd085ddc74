"""One driver per protocol. Each implements an interface of `hil.backends` over a `Link`."""
