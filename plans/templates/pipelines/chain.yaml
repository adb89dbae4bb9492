# Lossless compression, then encryption. Every site needs a copy of the key.
compression_pipeline:
  template: fx_pipelines.ChainPipeline
  settings:
    stages:
      - template: fx_pipelines.ZstdPipeline
        settings:
          narrow: true # OpenFL averages in float64; send float32, as its own pipelines do.
      - template: fx_pipelines.EncryptedPipeline
        settings:
          key_file: keys/model.key
