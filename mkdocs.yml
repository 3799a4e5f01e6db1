site_name: tf_marl
site_dir: build/site
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Start:
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Algorithms: algorithms.md
      - troubleshooting.md
  - Use:
      - environments.md
      - games.md
      - Configs: configuration.md
      - opponents.md
      - multi_task.md
      - scaling.md
      - runs.md
      - evaluation.md
      - studies.md
      - serving.md
      - extending.md
  - Look up:
      - results.md
      - speed.md
      - upgrading.md
      - migrating.md
      - api.md
