# Plain float32.
compression_pipeline:
  template: openfl.pipelines.NoCompressionPipeline
