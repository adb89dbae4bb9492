/* Packs a model into one of OpenFL's layouts, `none` by chunks and the rest a tensor at a time, or
 * else hands it to pack_coded.c. */
#include "pipelines/pbuf/pack.h"

#include "pipelines/openfl/layout.h"

typedef struct {
    const fx_pack_job *job;
    fx_buf gathered; /* The values of the tensor being written. */
} packer;

static fx_status write_plain(packer *p, const fx_chunk *chunk, fx_error *err)
{
    if (chunk->index == 0) {
        fx_draft d;
        fx_draft_start(&d, chunk->tensor, p->job->model->round);
        d.record.size = fx_tensor_size(chunk->tensor);
        FX_TRY(p->job->sink->begin(p->job->sink, &d.record, err));
    }
    FX_TRY(p->job->sink->write(p->job->sink, chunk->values.data, chunk->values.size, err));
    return chunk->last ? p->job->sink->end(p->job->sink, err) : FX_OK;
}

static fx_status write_laid_out(packer *p, const fx_chunk *chunk, fx_layout_output *output,
                                fx_error *err)
{
    const fx_step *step = &p->job->options->pipeline->steps[0];
    fx_draft d;
    fx_draft_start(&d, chunk->tensor, p->job->model->round);
    output->metadata = d.metadata;
    FX_TRY(fx_layout_forward(step, chunk->tensor, (float *)(void *)p->gathered.data, output,
                             p->job->ctx, err));
    FX_TRY(fx_buf_check(&output->data, err));
    d.record.metadata_count = step->stage->layout->entries;
    d.record.size = output->data.size;
    FX_TRY(p->job->sink->begin(p->job->sink, &d.record, err));
    FX_TRY(p->job->sink->write(p->job->sink, output->data.data, output->data.size, err));
    return p->job->sink->end(p->job->sink, err);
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
    FX_TRY(fx_carry_record(p->job->carry, chunk->tensor, (float *)(void *)p->gathered.data,
                           p->job->sink, &carried, err));
    if (carried)
        return FX_OK;

    fx_layout_output output = {0};
    fx_status st = write_laid_out(p, chunk, &output, err);
    fx_buf_release(&output.data);
    fx_arena_release(&output.arena);
    return st;
}

static fx_status write_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    packer *p = user;
    const fx_layout *layout = p->job->options->pipeline->steps[0].stage->layout;
    if (chunk->index == 0)
        p->gathered.size = 0;
    return fx_blame_tensor(chunk->tensor,
                           (layout->forward ? write_whole : write_plain)(p, chunk, err), err);
}

static fx_status pack_laid_out(const fx_pack_job *job, fx_error *err)
{
    packer p = {.job = job};
    fx_status st =
        fx_walk(job->model, &(fx_visitor){.finish = write_chunk, .user = &p}, job->ctx, err);
    fx_buf_release(&p.gathered);
    return st;
}

fx_status fx_pack(const fx_model *model, const fx_pack_options *options, fx_record_sink *sink,
                  const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_pack_check(model, options, err));
    fx_carry carry = {0};
    fx_pack_job job = {model, options, sink, ctx, &carry};
    if (!options->packs_anew && !options->keeps_loss)
        FX_TRY(fx_carry_for(&carry, model, options->pipeline, options->base, ctx, err));
    FX_TRY((options->pipeline->steps[0].stage->codec ? fx_pack_coded : pack_laid_out)(&job, err));
    fx_carry_report(&carry, ctx);
    return FX_OK;
}
