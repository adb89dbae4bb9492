# Lossy. 'fx model tune' shows what each number of bits costs on your model.
compression_pipeline:
  template: fx_pipelines.QuantizePipeline
  settings:
    bits: 8
    narrow: true # OpenFL averages in float64; send float32, as its own pipelines do.
