# Lossy: the signs of the largest values.
compression_pipeline:
  template: openfl.pipelines.STCPipeline
  settings:
    p_sparsity: 0.1
