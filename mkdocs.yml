site_name: waferscreen
site_url: ""
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}  # The highlighter would be fetched from outside.
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
nav:
  - Start: [index.md, tutorial.md, how-it-works.md, glossary.md]
  - Guides:
      - guides/qualify.md
      - guides/go-live.md
      - guides/hold.md
      - guides/return.md
      - guides/program-revision.md
      - guides/new-model.md
      - guides/alerts.md
  - Reference:
      - reference/python.md
      - reference/training.md
      - reference/scoring.md
      - reference/detector.md
      - reference/failures.md
      - reference/recipe.md
      - reference/rules.md
      - reference/formats.md
      - reference/retests.md
      - reference/insertions.md
      - reference/ink-maps.md
      - reference/test-floor.md
      - reference/pages.md
      - reference/api.md
      - reference/database.md
      - reference/settings.md
      - reference/access.md
      - reference/deployment.md
      - reference/monitoring.md
      - reference/operations.md
      - reference/simulator.md
  - Measurements: [measurements/detection.md, measurements/speed.md, measurements/reliability.md]
  - For developers: [architecture.md]
