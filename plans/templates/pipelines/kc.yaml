# Lossy: k-means.
compression_pipeline:
  template: openfl.pipelines.KCPipeline
  settings:
    n_clusters: 6
