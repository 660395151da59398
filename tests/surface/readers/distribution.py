"""What pip installs."""

from tests.surface.readers.product import PACKAGES, PYPROJECT, folder


def facts():
    project = PYPROJECT["project"]
    yield f"name {project['name']}"
    yield f"python {project['requires-python']}"
    yield from (f"extra {name}" for name in project["optional-dependencies"])
    yield from (f"program {name}" for name in project["scripts"])
    for package in PACKAGES:
        yield f"package {package}"
        if (folder(package) / "py.typed").exists():
            yield f"package {package} is typed"
