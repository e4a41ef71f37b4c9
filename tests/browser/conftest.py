import pytest

from tests.support.browser import Page, Server, chromium
from tests.support.kernels import Gate
from tests.support.world import World

# Parts of JupyterLab that these tests never use, and that take a fifth of the time to load a page.
# The tests of installs load them all beside our extension.
_PARTS = """
    celltags csvviewer extensionmanager help htmlviewer hub imageviewer inspector logconsole lsp
    markdownviewer metadataform pluginmanager running settingeditor terminal workspaces
"""
UNUSED = ["jupyterlab-plotly", *(f"@jupyterlab/{part}-extension" for part in _PARTS.split())]


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with World(tmp_path_factory.mktemp("browser")) as world, Server(world) as server:
        server.disable(*UNUSED)
        yield server


@pytest.fixture(scope="package")
def context():
    """One context for all, so that the front ends' scripts are cached."""
    with chromium() as browser:
        yield browser.new_context(viewport={"width": 1200, "height": 1400})


@pytest.fixture(scope="package")
def lab(context, server):
    return Page(context, server, server.write(""))


@pytest.fixture
def model(server):
    with server.world.provider() as model:
        yield model


@pytest.fixture
def setup(model):
    """The source of a first cell that makes `model` the provider."""
    return (
        "%load_ext kernel_ext\n"
        f"%provider add scripted --base-url {model.url} --model scripted-model\n"
        "%provider use scripted"
    )


@pytest.fixture
def notebook(lab, setup):
    """Gives the shared page, saved with these cells after one that begins a conversation."""

    def notebook(*cells):
        lab.fill(setup.replace("\n", "\n%session new\n%consent mode ask\n", 1), *cells)
        lab.save()
        return lab

    yield notebook
    lab.command("kernelmenu:interrupt")


@pytest.fixture
def no_extension(lab, server):
    """Pages that are opened from now on lack the page extension."""
    server.disable("kernel-ext", *UNUSED)
    yield
    server.disable(*UNUSED)


@pytest.fixture
def gate(server):
    gate = Gate(server.root)
    yield gate
    gate.open()


@pytest.fixture
def open_page(context, server, lab):
    """Opens a page of the test's own. Its kernel ends with the test."""
    pages = []

    def open_page(name, kind=Page, **options):
        pages.append(kind(context, server, name, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()
        if page.name != lab.name:
            server.shut_down(page.name)
