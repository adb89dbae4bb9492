/* A message that names a model by its fingerprint, for a peer that may have the model already. */
#include <inttypes.h>

#include "core/measure/fingerprint.h"
#include "pipelines/api/message.h"

/* The message is an exact one, with this as the bytes of its only array. */
typedef struct {
    fx_fingerprint fingerprint;
    uint64_t tensors, values, size; /* Only to say how another model differs. */
} reference;

static const char array_name[] = "fingerprint";

static fx_status describe(reference *found, const fx_model *model, const fx_pipe *pipe,
                          fx_error *err)
{
    found->tensors = model->count;
    found->values = fx_model_values(model);
    found->size = fx_model_raw_size(model);
    return fx_model_fingerprint(model, &found->fingerprint, &pipe->caller.ctx, err);
}

fx_status fx_pipe_encode_reference(const fx_pipe *pipe, const fx_snapshot *model,
                                   fx_bytes **message, fx_error *err)
{
    reference own;
    fx_array array = {array_name, "uint8", 1, &(uint64_t){sizeof own}, &own, sizeof own};
    *message = NULL;
    FX_TRY(describe(&own, model->model, pipe, err));
    return fx_pipe_encode_exact(pipe, &array, 1, fx_snapshot_heading(model), message, err);
}

static fx_status read_reference(reference *wanted, const fx_snapshot *message, fx_error *err)
{
    fx_array array = fx_snapshot_array(message, 0);
    if (fx_snapshot_count(message) != 1 || !fx_streq(array.name, array_name) ||
        array.size != sizeof *wanted)
        return fx_fail_with_hint(err, FX_ERR_DATA, "decode it as any other message",
                                 "the message is not a reference to a model");
    memcpy(wanted, array.data, sizeof *wanted);
    return FX_OK;
}

static fx_status compare(const reference *own, const reference *wanted, fx_error *err)
{
    if (memcmp(own, wanted, sizeof *own) == 0)
        return FX_OK;
    fx_label why = fx_label_printf("its names or values differ");
    if (own->tensors != wanted->tensors)
        why = fx_label_printf("it has %" PRIu64 " tensors, not %" PRIu64, own->tensors,
                              wanted->tensors);
    else if (own->values != wanted->values)
        why =
            fx_label_printf("it has %" PRIu64 " values, not %" PRIu64, own->values, wanted->values);
    else if (own->size != wanted->size)
        why = fx_label_printf("its dtypes differ");
    return fx_fail_with_hint(err, FX_ERR_BASE, "ask the sender for the whole model",
                             "the model at hand is not the one with the fingerprint %s: %s",
                             fx_fingerprint_label(&wanted->fingerprint).text, why.text);
}

static fx_status match(fx_snapshot **model, const fx_pipe *pipe, const fx_snapshot *message,
                       fx_snapshot *candidate, fx_error *err)
{
    reference wanted, own;
    FX_TRY(read_reference(&wanted, message, err));
    FX_TRY(describe(&own, candidate->model, pipe, err));
    FX_TRY(compare(&own, &wanted, err));
    FX_TRY(fx_snapshot_show(model, candidate, message->model->round, fx_span_of(message->subject),
                            err));
    (*model)->checksum = own.fingerprint.checksum;
    return FX_OK;
}

fx_status fx_pipe_match_reference(const fx_pipe *pipe, fx_bytes message, fx_heading demand,
                                  fx_snapshot *candidate, fx_snapshot **model, fx_error *err)
{
    fx_snapshot *decoded = NULL;
    *model = NULL;
    fx_status st = fx_pipe_decode(pipe, message, demand, NULL, 0, &decoded, err);
    if (st == FX_OK)
        st = match(model, pipe, decoded, candidate, err);
    fx_snapshot_free(decoded);
    return fx_snapshot_result(model, st);
}
