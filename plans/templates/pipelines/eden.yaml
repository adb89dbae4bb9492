# Lossy: a rotation, then a fixed quantizer. OpenFL needs PyTorch for it.
compression_pipeline:
  template: openfl.pipelines.EdenPipeline
  settings:
    n_bits: 8
