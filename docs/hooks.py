"""MkDocs hooks that add the README and other files from outside `docs` to the site, and adjust the links."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[1]
_ADDED_PATTERNS = ("*.md", "LICENSE", "examples/*.*")


def on_files(files: Files, *, config: MkDocsConfig) -> Files:
    for pattern in _ADDED_PATTERNS:
        for path in sorted(_REPOSITORY_DIRECTORY.glob(pattern)):
            name = path.relative_to(_REPOSITORY_DIRECTORY).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """In the site, the repository's root and `docs` are one directory."""
    return markdown.replace("](docs/", "](").replace("](../", "](")
