/* Writes and reads one message, and keeps nothing. */
#include "pipelines/api/message.h"

#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/metadata.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/rounds/masks/header.h"

fx_status fx_bytes_take(fx_bytes **bytes, fx_buf *buf, fx_status st, fx_error *err)
{
    *bytes = st == FX_OK ? malloc(sizeof **bytes) : NULL;
    if (*bytes) {
        **bytes = (fx_bytes){buf->data, buf->size};
        return FX_OK;
    }
    fx_buf_release(buf);
    return st == FX_OK ? fx_out_of_memory(err) : st;
}

static fx_status check_globs(const fx_pipe *pipe, const fx_pipeline *used, const fx_model *model,
                             fx_error *err)
{
    if (pipe->globs_matched || !fx_pipeline_has_globs(used))
        return FX_OK;
    FX_TRY(fx_pipeline_check_globs(used, model, err));
    ((fx_pipe *)pipe)->globs_matched = true;
    return FX_OK;
}

fx_status fx_message_write(fx_bytes **message, const fx_pipe *pipe, const fx_model *model,
                           fx_pack_options options, fx_error *err)
{
    *message = NULL;
    if (model->count == 0)
        return fx_fail(err, FX_ERR_USAGE, "a message needs at least one array");
    fx_pipeline exact = fx_pipeline_exact(&pipe->pipeline);
    options.pipeline = options.pipeline ? options.pipeline : &exact;
    options.audience = fx_pipe_keys(pipe);
    options.compact = options.packs_anew = true;

    fx_buf bytes = {0}, appendix = {0};
    fx_proto_writer writer = fx_proto_writer_into(&bytes);
    options.appendix = fx_metadata_get(model, FX_METADATA_MAP) ? &appendix : NULL;
    fx_status st = check_globs(pipe, options.pipeline, model, err);
    if (st == FX_OK)
        st = fx_pack(model, &options, &writer.sink, &pipe->caller.ctx, err);
    if (st == FX_OK && appendix.size)
        st = fx_proto_write_appendix(&writer, fx_buf_span(&appendix), err);
    fx_buf_release(&appendix);
    return fx_bytes_take(message, &bytes, st, err);
}

fx_status fx_pipe_encode_exact(const fx_pipe *pipe, const fx_array *arrays, size_t count,
                               fx_heading heading, fx_bytes **message, fx_error *err)
{
    fx_model *model = NULL;
    *message = NULL;
    fx_status st = fx_round_over_arrays(&model, arrays, count, heading.round, err);
    if (st == FX_OK)
        st = fx_message_write(message, pipe, model,
                              (fx_pack_options){.subject = fx_subject_of(heading)}, err);
    fx_model_free(model);
    return st;
}

void fx_bytes_free(fx_bytes *bytes)
{
    if (bytes)
        free((void *)bytes->data);
    free(bytes);
}

static fx_status name_the_bytes(const fx_model *file, fx_status st, fx_error *err)
{
    if (st == FX_ERR_DATA && !err->hint[0])
        fx_error_hint(err, "it is damaged or incomplete: get it again from its source");
    return fx_wrap(err, st, "cannot read '%s'", file->path);
}

/* A peer's bytes go to no reader but that of protos. */
static fx_status read_index(fx_model *file, const fx_pipe *pipe, fx_bytes message, bool is_upload,
                            fx_error *err)
{
    fx_read_options options = fx_pipe_reading(pipe);
    options.takes_uploads = is_upload;
    if (message.size == 0)
        return fx_reject(err, "it is empty");
    file->input = fx_input_over((fx_span){message.data, message.size});
    file->size = message.size;
    FX_TRY(fx_format_pbuf.read(file, &options, err));
    FX_TRY(fx_pipe_check_may_read(pipe, file, err));
    FX_TRY(fx_check_is_model(&options, file, err));
    if (is_upload && !fx_is_masked_upload(file))
        return fx_fail_with_hint(err, FX_ERR_DATA, "give its site the stage 'masked'",
                                 "it is not a masked upload");

    const fx_packing *packing = fx_packing_of(file);
    if (!packing->sealed)
        return fx_fail_with_hint(err, FX_ERR_DATA, "pack it with one of fx's own pipelines",
                                 "it is a proto without a seal, in which a change would not show");
    if (packing->compact)
        FX_TRY(fx_open_note(file, err));
    return fx_appendix_open(file, err);
}

static fx_status open_bytes(fx_model **file, const char *name, const fx_pipe *pipe,
                            fx_bytes message, bool is_upload, fx_error *err)
{
    FX_TRY(fx_model_new(file, name, err));
    FX_TRY(name_the_bytes(*file, read_index(*file, pipe, message, is_upload, err), err));
    return fx_model_index_names(*file, err);
}

fx_status fx_message_open(fx_model **file, const char *name, const fx_pipe *pipe, fx_bytes message,
                          fx_error *err)
{
    return open_bytes(file, name, pipe, message, false, err);
}

static fx_status check_demand(const fx_model *file, fx_span subject, fx_heading demand,
                              fx_error *err)
{
    static const char hint[] = "it was meant for another place or time; ask for the right one";
    if (memchr(subject.data, 0, subject.size))
        return fx_reject(err, "its subject is not text");
    if (demand.subject && !fx_span_equal(subject, fx_span_of(demand.subject)))
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "its subject is '%.*s', not '%s'",
                                 (int)subject.size, (const char *)subject.data, demand.subject);
    if (demand.round != FX_ANY_ROUND && demand.round != file->round)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint, "its round is %d, not %d", file->round,
                                 demand.round);
    return FX_OK;
}

typedef struct {
    fx_heading demand;
    fx_snapshot *const *bases; /* Any may be NULL. */
    size_t base_count;
    bool is_lazy, is_upload;
} expectation;

/* True if the message leads to that model. One that binds its base proves it by a digest too. */
static fx_status leads_to(const fx_model *file, const fx_note *note, const fx_snapshot *model,
                          bool *leads, const fx_context *ctx, fx_error *err)
{
    fx_base_outline outline = fx_packing_of(file)->base;
    *leads =
        model && model->checksum == note->checksum && (outline.states_result || !outline.is_bound);
    return *leads && outline.states_result
               ? fx_model_has_digest(model->model, &note->digest, leads, ctx, err)
               : FX_OK;
}

/* Leaves `message` ready to read. For a repeat, `source` becomes the base that it made. */
static fx_status find_source(fx_snapshot **source, fx_snapshot *message, const fx_note *note,
                             const expectation *request, fx_error *err)
{
    const fx_model *file = message->model;
    const fx_context *ctx = fx_snapshot_context(message);
    *source = message;
    if (!fx_is_difference(file))
        return FX_OK;
    bool found = false;
    for (size_t i = 0; i < request->base_count; i++) {
        fx_snapshot *base = request->bases[i];
        found = base && base->checksum == note->base_checksum;
        if (found && fx_packing_of(file)->base.is_bound)
            FX_TRY(fx_is_base_of(file, base->model, &found, ctx, err));
        if (found) {
            message->sources[0] = fx_snapshot_share(base);
            return fx_attach_base(file, base->model, err);
        }
    }
    for (size_t i = 0; i < request->base_count; i++) {
        FX_TRY(leads_to(file, note, request->bases[i], &found, ctx, err));
        if (found) {
            *source = request->bases[i];
            return FX_OK;
        }
    }
    return fx_fail_with_hint(err, FX_ERR_BASE, "ask its sender for the whole model",
                             "it is a difference from %s, and that is not at hand",
                             fx_base_label(file).text);
}

static fx_status read_message(fx_snapshot **model, fx_snapshot *message, const expectation *request,
                              fx_error *err)
{
    const fx_model *file = message->model;
    const fx_context *ctx = fx_snapshot_context(message);
    /* A whole file from the command line has no note. */
    const fx_note *note = &(fx_note){.subject = fx_span_of("")};
    fx_snapshot *source = NULL;
    bool has_note = fx_packing_of(file)->compact;
    if (has_note)
        FX_TRY(fx_note_of(file, &note, err));
    FX_TRY(name_the_bytes(file, check_demand(file, note->subject, request->demand, err), err));
    FX_TRY(name_the_bytes(file, find_source(&source, message, note, request, err), err));

    /* Only a compact proto can be read by several threads at once. */
    if (request->is_lazy && has_note) {
        FX_TRY(fx_snapshot_show(model, source, file->round, note->subject, err));
        FX_TRY(fx_snapshot_seal(*model, ctx, err));
    } else {
        FX_TRY(fx_snapshot_of(model, source->model, note->subject, ctx, err));
        (*model)->model->round = file->round;
    }
    FX_TRY(fx_metadata_take_map((*model)->model, file, err));
    if (!has_note || (*model)->checksum == note->checksum)
        return FX_OK;
    return name_the_bytes(file,
                          fx_reject(err, "it decodes to the checksum %s, and its sender had %s",
                                    fx_checksum_label((*model)->checksum).text,
                                    fx_checksum_label(note->checksum).text),
                          err);
}

static fx_status hold_message(fx_snapshot **held, const fx_pipe *pipe, fx_bytes message,
                              const expectation *request, fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(held, err));
    (*held)->pipe = fx_pipe_share(pipe);
    if (request->is_lazy && message.size) {
        if (!((*held)->memory = malloc(message.size)))
            return fx_out_of_memory(err);
        message.data = memcpy((*held)->memory, message.data, message.size);
    }
    return open_bytes(&(*held)->model, "message", pipe, message, request->is_upload, err);
}

static fx_status decode(fx_snapshot **model, const fx_pipe *pipe, fx_bytes message,
                        const expectation *request, fx_error *err)
{
    fx_snapshot *held = NULL;
    *model = NULL;
    fx_status st = hold_message(&held, pipe, message, request, err);
    if (st == FX_OK)
        st = read_message(model, held, request, err);
    fx_snapshot_free(held);
    return fx_snapshot_result(model, st);
}

fx_status fx_pipe_decode(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                         fx_snapshot *const *bases, size_t base_count, fx_snapshot **model,
                         fx_error *err)
{
    return decode(model, pipe, message, &(expectation){demand, bases, base_count, .is_lazy = false},
                  err);
}

fx_status fx_pipe_decode_lazily(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                fx_snapshot *const *bases, size_t base_count, fx_snapshot **model,
                                fx_error *err)
{
    return decode(model, pipe, message, &(expectation){demand, bases, base_count, .is_lazy = true},
                  err);
}

fx_status fx_pipe_decode_upload(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                fx_snapshot **upload, fx_error *err)
{
    return decode(upload, pipe, message, &(expectation){demand, .is_lazy = true, .is_upload = true},
                  err);
}
