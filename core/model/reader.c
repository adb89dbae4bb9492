/* Opens and reads the tensors of a model, and names the place of a failure. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/model/cast.h"
#include "core/model/model.h"

static fx_status read_plain(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch;
    const fx_tensor *tensor = reader->tensor;
    uint64_t offset = tensor->offset + chunk * FX_CHUNK_VALUES * fx_dtype_size(tensor->dtype);
    return fx_input_read(&reader->model->input, offset, values, fx_chunk_size(tensor, chunk), err);
}

fx_status fx_reader_open_plain(fx_reader *reader, fx_error *err)
{
    (void)err;
    reader->read = read_plain;
    return FX_OK;
}

fx_status fx_reader_blame(const fx_reader *reader, fx_status st, fx_error *err)
{
    const fx_tensor *tensor = reader->tensor;
    /* A tensor that travels alone has no file. */
    if (st == FX_OK || reader->model->class->is_derived || !reader->model->path[0])
        return st;
    /* Garbage from a file that is being rewritten is no sign of lasting damage. */
    if (st == FX_ERR_DATA && fx_input_check_unchanged(&reader->model->input, err) != FX_OK)
        st = FX_ERR_IO;
    fx_label at =
        tensor->offset ? fx_label_printf(" at byte %" PRIu64, tensor->offset) : (fx_label){""};
    fx_blame_damage(err, st);
    return fx_wrap(err, st, "cannot read '%s': tensor '%s'%s", reader->model->path, tensor->name,
                   at.text);
}

fx_status fx_reader_new(fx_reader **reader, const fx_model *model, const fx_tensor *tensor,
                        fx_error *err)
{
    *reader = calloc(1, FX_MAX(model->class->reader_size, sizeof **reader));
    if (!*reader)
        return fx_out_of_memory(err);
    (*reader)->model = model;
    (*reader)->tensor = tensor;
    return fx_reader_blame(*reader, model->class->open(*reader, err), err);
}

fx_status fx_reader_read(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                         fx_error *err)
{
    fx_scratch_level mark = fx_scratch_mark(scratch);
    fx_status st = reader->read(reader, chunk, values, scratch, err);
    fx_scratch_rewind(scratch, mark);
    if (st != FX_OK && reader->assigns_blame)
        return st;
    if (st == FX_OK && chunk + 1 == fx_tensor_chunks(reader->tensor) &&
        !reader->model->outlives_changes)
        st = fx_input_check_unchanged(&reader->model->input, err);
    return fx_reader_blame(reader, st, err);
}

void fx_reader_free(fx_reader *reader)
{
    if (!reader)
        return;
    if (reader->release)
        reader->release(reader);
    fx_reader_free(reader->source);
    free(reader->memory);
    free(reader);
}

fx_status fx_reader_open_source(fx_reader *reader, fx_reader **source, const fx_model *model,
                                const fx_tensor *tensor, fx_error *err)
{
    FX_TRY(fx_reader_new(source, model, tensor, err));
    reader->sequential |= (*source)->sequential;
    return FX_OK;
}

static fx_status read_source(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                             fx_error *err)
{
    return fx_reader_read(reader->source, chunk, values, scratch, err);
}

fx_status fx_reader_pass_on(fx_reader *reader, const fx_model *model, const fx_tensor *tensor,
                            fx_error *err)
{
    reader->read = read_source;
    return fx_reader_open_source(reader, &reader->source, model, tensor, err);
}

static fx_status copy_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch, (void)err;
    size_t start = chunk * FX_CHUNK_VALUES * fx_dtype_size(reader->tensor->dtype);
    memcpy(values, (uint8_t *)reader->memory + start, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

void *fx_reader_hold_whole(fx_reader *reader, size_t size)
{
    reader->read = copy_chunk;
    reader->sequential = true;
    return reader->memory = fx_allocate_large(size);
}

fx_status fx_reader_read_doubles(fx_reader *reader, uint64_t chunk, double *values,
                                 fx_scratch *scratch, fx_error *err)
{
    size_t count = fx_chunk_values(reader->tensor, chunk);
    fx_dtype dtype = fx_real_parts(reader->tensor->dtype, &count);
    fx_scratch_level mark = fx_scratch_mark(scratch);
    void *stored = fx_scratch_push(scratch, fx_chunk_size(reader->tensor, chunk));
    fx_status st =
        stored ? fx_reader_read(reader, chunk, stored, scratch, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        fx_cast(values, FX_F64, stored, dtype, count);
    fx_scratch_rewind(scratch, mark);
    return st;
}

fx_status fx_model_read_first_chunk(const fx_model *model, const fx_tensor *tensor, void *values,
                                    fx_scratch *scratch, fx_error *err)
{
    fx_reader *reader = NULL;
    fx_status st = fx_reader_new(&reader, model, tensor, err);
    if (st == FX_OK)
        st = fx_reader_read(reader, 0, values, scratch, err);
    fx_reader_free(reader);
    return st;
}
