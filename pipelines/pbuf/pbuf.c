/* The .pbuf format: core's ModelProto, with a pipeline's backward and forward passes. */
#include "core/formats/format.h"
#include "core/model/view.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/pack.h"
#include "pipelines/pbuf/unpack.h"

enum { TENSORS_TAG = 1 << 3 | 2, OLD_TENSORS_TAG = 2 << 3 | 2 };

/* Protobuf has no magic number, so this format takes whatever no other one claims. */
static int probe(fx_span head)
{
    (void)head;
    return 1;
}

/* -1 past the end. */
static int byte_at(const fx_model *model, uint64_t offset)
{
    uint8_t byte;
    fx_error ignored;
    return fx_input_read(&model->input, offset, &byte, 1, &ignored) == FX_OK ? byte : -1;
}

/* For a file in which protobuf found no tensor with a shape. `err` holds its complaint, if any. */
static fx_status explain_non_proto(const fx_model *model, fx_status st, fx_error *err)
{
    uint8_t bytes[FX_PROBE_SIZE];
    fx_span head = {bytes, FX_MIN(model->size, sizeof bytes)};
    FX_TRY(fx_input_read(&model->input, 0, bytes, head.size, err));
    bool is_damaged_proto = st != FX_OK && bytes[0] == TENSORS_TAG;
    if (fx_describe_foreign(head, err) || is_damaged_proto)
        return FX_ERR_DATA;
    return fx_fail_with_hint(err, FX_ERR_DATA, "'man fx-formats' lists what fx reads",
                             "it is not a model in any format that fx knows");
}

/* A pickle starts with 0x80 and its protocol, and ends with a full stop. */
static bool holds_pickle(const fx_model *model, const fx_record *record)
{
    int protocol = byte_at(model, record->offset + 1);
    return record->size > 2 && byte_at(model, record->offset) == 0x80 && protocol >= 2 &&
           protocol <= 5 && byte_at(model, record->offset + record->size - 1) == '.';
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    fx_record *records;
    size_t count;
    fx_extent appendix;
    fx_status st = fx_proto_read(&model->input, &model->arena, &records, &count, &appendix, err);
    if (st != FX_OK && st != FX_ERR_DATA)
        return st;
    if (count == 0 || records[0].metadata_count == 0) {
        /* Back then field 1 was a header, and field 2 held the tensors. */
        if (count == 1 && records[0].size == 0 &&
            byte_at(model, records[0].offset) == OLD_TENSORS_TAG)
            return fx_fail_with_hint(
                err, FX_ERR_DATA, "export it with the release that wrote it",
                "it has the pre-1.0 schema of OpenFL, which no release since 1.0 reads");
        return explain_non_proto(model, st, err);
    }
    FX_TRY(st);

    st = fx_unpack(model, records, count, false, options, err);
    if (st == FX_ERR_DATA && model->count < count && holds_pickle(model, &records[model->count]))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "if you trust its source, load it in Python, with the code that wrote it",
            "tensor '%s' holds a Python pickle instead of numbers, and fx never runs one",
            records[model->count].name);
    return st == FX_OK ? fx_appendix_read(model, appendix, err) : st;
}

static fx_status write_stored(const fx_model *model, fx_outfile *out,
                              const fx_write_options *options, fx_error *err)
{
    if (model->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "check the input",
                                 "the model has no tensors, and its proto would be an empty file");
    fx_proto_writer writer = fx_proto_writer_for(out);
    fx_buf appendix = {0};
    fx_pack_options packing = *(const fx_pack_options *)options->particulars;
    packing.appendix = &appendix;
    FX_TRY(fx_pipeline_check_globs(packing.pipeline, model, err));
    fx_status st = fx_pack(model, &packing, &writer.sink, options->ctx, err);
    if (st == FX_OK && appendix.size)
        st = fx_proto_write_appendix(&writer, fx_buf_span(&appendix), err);
    fx_buf_release(&appendix);
    FX_TRY(st);
    if (fx_outfile_size(out) > FX_PROTO_MAX_MESSAGE)
        fx_warn(options->ctx, "the proto is over 2 GiB: fx reads it, but Python's protobuf, and so "
                              "OpenFL, will not");
    return FX_OK;
}

/* A lossy pipeline, or 'narrow', asks for rounding. A layout that only lacks the dtype does not. */
static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    const fx_pipeline *pipeline = ((const fx_pack_options *)options->particulars)->pipeline;
    fx_model *stored = NULL;
    fx_status st = fx_view_new(&stored, model, err);
    if (st != FX_OK)
        goto done;
    for (size_t i = 0; i < stored->count; i++)
        stored->tensors[i].dtype = fx_pipeline_stored_dtype(pipeline, model->tensors[i].dtype);
    if (pipeline->steps[0].stage->layout && !fx_pipeline_is_lossy(pipeline))
        fx_view_refuse_rounding(stored);
    else
        fx_view_refuse_overflow(stored);
    st = write_stored(stored, out, options, err);
    if (st == FX_OK)
        fx_view_report_casts(stored, options->ctx);
done:
    fx_model_free(stored);
    return st;
}

const fx_format fx_format_pbuf = {
    .name = "pbuf",
    .aliases = "proto openfl",
    .extensions = ".pbuf",
    .probe = probe,
    .read = read_model,
    .write = write_model,
    .seeks = true,
};
