site_name: graphsage
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - Start: README.md
  - tour.md
  - Data: [tables.md, databases.md, time.md]
  - Models: [choosing.md, aggregates.md, embeddings.md, links.md, recommending.md]
  - Workflow: [notebooks.md, sklearn.md, experiments.md, migrating.md]
  - Deployment: [serving.md, explorer.md, large.md, gpu.md, platforms.md]
  - Reference: [commands.md, python.md, layers.md, api.md, benchmarks.md, limits.md]
  - Development: [architecture.md, CONTRIBUTING.md, CHANGELOG.md]
