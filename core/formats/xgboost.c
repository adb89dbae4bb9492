/* XGBoost's JSON model. OpenFL carries it as one tensor, with a float32 for each byte. */
#include <ctype.h>
#include <inttypes.h>

#include "core/formats/format.h"
#include "core/model/cast.h"
#include "core/model/walk.h"

/* Follows strings and brackets, which is enough to see a cut or a garbled text. A JSON library
 * would hold it all in memory, and refuse the NaN that XGBoost writes. */
typedef struct {
    uint64_t position, depth;
    bool in_string, escaped;
} outline;

static fx_status follow_outline(outline *o, fx_span text, bool last, fx_error *err)
{
    for (size_t i = 0; i < text.size; i++, o->position++) {
        uint8_t byte = text.data[i];
        if (isspace(byte))
            continue;
        if (byte < ' ' || (o->depth == 0 && (byte != '{' || o->position)))
            return fx_reject(err, "it is not the JSON of an XGBoost model, at byte %" PRIu64,
                             o->position);
        if (!o->in_string)
            o->depth = o->depth + (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
        o->in_string ^= byte == '"' && !o->escaped;
        o->escaped = o->in_string && byte == '\\' && !o->escaped;
    }
    return last && o->depth ? fx_reject(err, "its JSON is cut short at byte %" PRIu64, o->position)
                            : FX_OK;
}

static int probe(fx_span head)
{
    return fx_json_mentions(head, "\"learner\"") ? 70 : 0;
}

typedef struct {
    fx_reader reader;
    outline seen;
} text_reader;

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    size_t count = fx_chunk_values(reader->tensor, chunk);
    uint8_t *text = fx_scratch_push(scratch, count);
    if (!text)
        return fx_out_of_memory(err);
    FX_TRY(fx_input_read(&reader->model->input, chunk * FX_CHUNK_VALUES, text, count, err));
    fx_cast(values, FX_F32, text, FX_U8, count);
    return follow_outline(&((text_reader *)reader)->seen, (fx_span){text, count},
                          chunk + 1 == fx_tensor_chunks(reader->tensor), err);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    (void)err;
    reader->read = read_chunk;
    reader->sequential = true;
    return FX_OK;
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    static const fx_model_class class = {.reader_size = sizeof(text_reader), .open = open_reader};
    (void)options;
    model->class = &class;
    return fx_model_add(model,
                        &(fx_tensor){.name = FX_OPAQUE_NAME,
                                     .dtype = FX_F32,
                                     .rank = 1,
                                     .shape = &model->size,
                                     .stored_size = model->size},
                        err);
}

typedef struct {
    fx_outfile *out;
    outline seen;
} text_writer;

static fx_status to_text(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user;
    (void)scratch;
    for (size_t i = 0; i < chunk->count; i++) {
        long double value = fx_value_at(chunk->values.data, chunk->tensor->dtype, i);
        if (!(value >= 0 && value <= UINT8_MAX) || value != (uint8_t)value)
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                "a lossy pipeline destroys the text: look for a copy packed without one",
                "'" FX_OPAQUE_NAME "' holds %Lg, which is not a byte of text", value);
        fx_buf_number(&chunk->result, (uint8_t)value, 1);
    }
    return FX_OK;
}

static fx_status write_text(void *user, const fx_chunk *chunk, fx_error *err)
{
    text_writer *writer = user;
    fx_status st = fx_blame_damage(
        err, follow_outline(&writer->seen, fx_buf_span(&chunk->result), chunk->last, err));
    FX_TRY(fx_wrap(err, st, "tensor '" FX_OPAQUE_NAME "'"));
    return fx_outfile_write(writer->out, chunk->result.data, chunk->result.size, err);
}

static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    if (model->count != 1 || !fx_tensor_carries_text(model->tensors) ||
        !fx_cast_exists(model->tensors->dtype, FX_U8))
        return fx_fail_with_hint(err, FX_ERR_DATA, "write another format, such as .safetensors",
                                 "an XGBoost model is one tensor named '" FX_OPAQUE_NAME
                                 "', and '%s' is not that",
                                 model->path);
    if (model->tensors->count == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "save 'best' or 'last', once a round has run",
                                 "'%s' has no trees yet", model->path);
    text_writer writer = {.out = out};
    return fx_walk(model, &(fx_visitor){.work = to_text, .finish = write_text, .user = &writer},
                   options->ctx, err);
}

const fx_format fx_format_xgboost = {
    .name = "xgboost",
    .aliases = "xgb json",
    .extensions = ".json",
    .probe = probe,
    .read = read_model,
    .write = write_model,
    .python = "booster = xgboost.Booster(model_file=bytearray(open(%s, \"rb\").read()))",
};
