# OpenFL's example of a pipeline. It makes models larger, and hides nothing.
compression_pipeline:
  template: openfl.pipelines.RandomShiftPipeline
