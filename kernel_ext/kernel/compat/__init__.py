"""Every private name of ipykernel, IPython and asyncio that we use. `probe` checks them."""
