/* NoCompressionPipeline: the shape, and the values as they are. */
#include "pipelines/openfl/layout.h"

static bool matches(const fx_record *record)
{
    return record->metadata[0].pair_count == 0;
}

static fx_status open_reader(fx_layout_reader *reader, const fx_record *record, fx_error *err)
{
    (void)record;
    return fx_reader_open_plain(&reader->reader, err);
}

const fx_stage fx_stage_none = {
    .name = "none",
    .class_name = "NoCompressionPipeline",
    .module = "no_compression_pipeline",
    .summary = "float32 as it is, byte for byte as OpenFL writes it",
    .layout =
        &(const fx_layout){
            .entries = 1, .matches = matches, .check = fx_layout_check_plain, .open = open_reader},
};
