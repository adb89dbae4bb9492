/* Packs a model: chunk by chunk for fx's stages and `none`, a tensor at a time for OpenFL's. */
#include "pipelines/pbuf/pack.h"

#include <stdlib.h>

#include "core/model/walk.h"
#include "pipelines/openfl/guard.h"
#include "pipelines/pbuf/envelope.h"

typedef struct {
    const fx_model *model;
    const fx_pipeline *pipeline;
    const fx_codec_env *env;
    fx_record_sink *sink;
    fx_carry *carry;
    fx_chain *chain;
    fx_buf recipe;
    fx_buf gathered; /* For the tensor being written: its chunk table, or all its values. */
    uint64_t seal;
    const fx_tensor *warned_of;
} packer;

/* A record with the shape as its first metadata entry, and room for the rest. */
typedef struct {
    fx_record record;
    fx_metadata metadata[FX_LAYOUT_MAX_ENTRIES];
    int32_t shape[FX_MAX_RANK];
} draft;

static void start_draft(draft *d, const packer *p, const fx_tensor *tensor)
{
    *d = (draft){.record = {tensor->name, p->model->round, d->metadata, 1, 0, FX_SIZE_UNKNOWN},
                 .metadata = {{.ints = d->shape, .int_count = tensor->rank}}};
    for (size_t i = 0; i < tensor->rank; i++)
        d->shape[i] = (int32_t)tensor->shape[i];
    if (p->chain)
        d->metadata[d->record.metadata_count++] = fx_envelope_mark;
}

/* A chunk's result: this, then the tensor's binding, then the stored bytes. */
typedef struct {
    size_t head_size, binding_size;
    uint64_t checksum;
    double shortfall;
} coded_chunk;

static fx_status encode_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    const packer *p = user;
    fx_buf *result = &chunk->result;
    fx_place place = {(uint32_t)chunk->position,
                      p->env->whole_file ? (uint32_t)p->model->count : 0};

    coded_chunk coded = {0};
    fx_buf_fill(result, 0, sizeof coded);
    coded.head_size =
        fx_envelope_bind(result, chunk->tensor, p->model->round, place, fx_buf_span(&p->recipe));
    if (coded.head_size > FX_ENVELOPE_MAX_HEAD)
        return fx_reject(err, "its stages' headers take more than the limit of %d bytes",
                         FX_ENVELOPE_MAX_HEAD);
    coded.binding_size = result->size - sizeof coded;
    fx_room out = {.capacity = fx_chain_bound(chunk->values.size)};
    out.data = fx_buf_room(result, out.capacity);
    if (!out.data)
        return fx_out_of_memory(err);

    fx_coding coding = {.format_version = FX_ENVELOPE_VERSION,
                        .tensor = chunk->tensor,
                        .position = place.position,
                        .index = chunk->index,
                        .binding = {result->data + sizeof coded, coded.binding_size},
                        .overhead = FX_ENVELOPE_ENTRY_SIZE,
                        .shortfall = &coded.shortfall,
                        .scratch = scratch};
    if (chunk->index == 0) {
        draft d;
        start_draft(&d, p, chunk->tensor);
        coding.overhead += fx_proto_overhead(&d.record) + coded.head_size + FX_ENVELOPE_END_SIZE;
    }
    FX_TRY(fx_carry_chunk(p->carry, p->chain, coding, chunk, &out, err));
    coded.checksum = fx_envelope_checksum((fx_span){out.data, out.size});
    memcpy(result->data, &coded, sizeof coded);
    result->size += out.size;
    return FX_OK;
}

static void warn_of_shortfall(packer *p, const fx_tensor *tensor, double shortfall)
{
    if (shortfall == 0 || p->warned_of == tensor)
        return;
    p->warned_of = tensor;
    fx_warn(p->env->ctx,
            "tensor '%s' %s comes out about %.0f dB worse than its setting promises, since most of "
            "its values are far smaller than the rest; exclude it, or give it more bits",
            tensor->name, fx_tensor_shape_label(tensor).text, shortfall);
}

static fx_status write_coded(packer *p, const fx_chunk *chunk, fx_error *err)
{
    coded_chunk coded;
    fx_cursor result = fx_cursor_over(fx_buf_span(&chunk->result));
    memcpy(&coded, result.data, sizeof coded);
    fx_take(&result, sizeof coded);
    fx_span binding = fx_take(&result, coded.binding_size);
    warn_of_shortfall(p, chunk->tensor, coded.shortfall);

    if (chunk->index == 0) {
        draft d;
        start_draft(&d, p, chunk->tensor);
        FX_TRY(p->sink->begin(p->sink, &d.record, err));
        FX_TRY(p->sink->write(p->sink, binding.data, coded.head_size, err));
    }
    FX_TRY(p->sink->write(p->sink, result.data, result.left, err));
    fx_buf_number(&p->gathered, result.left, 4);
    fx_buf_number(&p->gathered, coded.checksum, 8);
    if (!chunk->last)
        return FX_OK;

    fx_buf_number(&p->gathered, p->env->whole_file ? p->seal : 0, 8);
    p->seal = fx_envelope_seal(binding, fx_buf_span(&p->gathered));
    fx_buf_number(&p->gathered, p->seal, 8);
    FX_TRY(fx_buf_check(&p->gathered, err));
    FX_TRY(p->sink->write(p->sink, p->gathered.data, p->gathered.size, err));
    return p->sink->end(p->sink, err);
}

static fx_status write_plain(packer *p, const fx_chunk *chunk, fx_error *err)
{
    if (chunk->index == 0) {
        draft d;
        start_draft(&d, p, chunk->tensor);
        d.record.size = fx_tensor_size(chunk->tensor);
        FX_TRY(p->sink->begin(p->sink, &d.record, err));
    }
    FX_TRY(p->sink->write(p->sink, chunk->values.data, chunk->values.size, err));
    return chunk->last ? p->sink->end(p->sink, err) : FX_OK;
}

static fx_status write_laid_out(packer *p, const fx_chunk *chunk, fx_layout_output *output,
                                fx_error *err)
{
    const fx_step *step = &p->pipeline->steps[0];
    draft d;
    start_draft(&d, p, chunk->tensor);
    output->metadata = d.metadata;
    FX_TRY(fx_layout_forward(step, chunk->tensor, (float *)(void *)p->gathered.data, output,
                             p->env->ctx, err));
    FX_TRY(fx_buf_check(&output->data, err));
    d.record.metadata_count = step->stage->layout->entries;
    d.record.size = output->data.size;
    FX_TRY(p->sink->begin(p->sink, &d.record, err));
    FX_TRY(p->sink->write(p->sink, output->data.data, output->data.size, err));
    return p->sink->end(p->sink, err);
}

static fx_status write_whole(packer *p, const fx_chunk *chunk, fx_error *err)
{
    if (chunk->index == 0)
        fx_buf_room(&p->gathered, fx_layout_room(chunk->tensor->count) * sizeof(float));
    fx_buf_append(&p->gathered, chunk->values.data, chunk->values.size);
    FX_TRY(fx_buf_check(&p->gathered, err));
    if (!chunk->last)
        return FX_OK;

    bool carried;
    FX_TRY(fx_carry_record(p->carry, chunk->tensor, (float *)(void *)p->gathered.data, p->sink,
                           &carried, err));
    if (carried)
        return FX_OK;

    fx_layout_output output = {0};
    fx_status st = write_laid_out(p, chunk, &output, err);
    fx_buf_release(&output.data);
    fx_arena_release(&output.arena);
    return st;
}

static fx_status name_tensor(const fx_tensor *tensor, fx_status st, fx_error *err)
{
    return tensor->name[0] ? fx_wrap(err, st, "tensor '%s'", tensor->name) : st;
}

static fx_status write_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    packer *p = user;
    const fx_layout *layout = p->pipeline->steps[0].stage->layout;
    if (chunk->index == 0)
        p->gathered.size = 0;
    fx_status st = (!layout           ? write_coded
                    : layout->forward ? write_whole
                                      : write_plain)(p, chunk, err);
    return name_tensor(chunk->tensor, st, err);
}

static fx_status check_fits(const fx_tensor *tensor, const fx_pipeline *pipeline, fx_error *err)
{
    if (fx_tensor_is_opaque(tensor) && fx_pipeline_is_lossy(pipeline))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "use 'none', 'zstd' or 'encrypted'",
            "it holds a model's text, not weights, which the lossy pipeline '%s' would destroy",
            fx_pipeline_name(pipeline).text);
    if (fx_tensor_size(tensor) > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);
    for (size_t i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] > INT32_MAX)
            return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                     "a proto cannot hold the shape %s",
                                     fx_tensor_shape_label(tensor).text);
    return FX_OK;
}

fx_status fx_pack(const fx_model *model, const fx_pipeline *pipeline, const fx_codec_env *env,
                  fx_carry *carry, fx_record_sink *sink, fx_error *err)
{
    for (size_t i = 0; i < model->count; i++) {
        fx_status st = check_fits(&model->tensors[i], pipeline, err);
        FX_TRY(name_tensor(&model->tensors[i], st, err));
    }

    fx_codec_env with_model = *env;
    with_model.model = model;
    packer p = {.model = model, .pipeline = pipeline, .env = env, .sink = sink, .carry = carry};
    fx_visitor visitor = {.finish = write_chunk, .user = &p};
    fx_status st = FX_OK;
    if (pipeline->steps[0].stage->codec) {
        visitor.work = encode_chunk;
        st = fx_chain_begin_carrying(&p.chain, pipeline, carry->version, &with_model, &p.recipe,
                                     err);
    }
    if (st == FX_OK)
        st = fx_walk(model, &visitor, env->ctx, err);
    fx_chain_drop(p.chain);
    fx_buf_release(&p.recipe);
    fx_buf_release(&p.gathered);
    return st;
}
