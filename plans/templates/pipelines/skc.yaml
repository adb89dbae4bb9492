# Lossy: k-means of the largest values.
compression_pipeline:
  template: openfl.pipelines.SKCPipeline
  settings:
    p_sparsity: 0.1
    n_clusters: 6
