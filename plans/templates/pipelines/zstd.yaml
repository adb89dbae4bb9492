# Lossless.
compression_pipeline:
  template: fx_pipelines.ZstdPipeline
  settings:
    narrow: true # OpenFL averages in float64; send float32, as its own pipelines do.
