"""Makes an image of a program on this machine, for a cluster that may reach no registry."""

import shutil
import tempfile
from pathlib import Path

from harness.programs import run, tool


def tool_image(program: Path) -> str:
    """The program as the entry point, the libraries that it loads, and nothing else."""
    image = f"outrider-test-{program.name}:{program.stat().st_size}"
    if run(tool("docker"), "image", "inspect", image, check=False).returncode != 0:
        # For a program that needs the loader and no library, ldd names neither. The shell has the same loader.
        listed = run("ldd", program, "/bin/sh", check=False).stdout.split()
        libraries = {word for word in listed if word.startswith("/") and not word.endswith(":")}
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "root")
            for source, target in [(str(program), "program"), *((path, path[1:]) for path in libraries)]:
                (root / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, root / target)
            archive = shutil.make_archive(str(root), "tar", root)
            run(tool("docker"), "import", "--change", 'ENTRYPOINT ["/program"]', archive, image)
    return image
