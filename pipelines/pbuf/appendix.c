/* Metadata as JSON, encrypted if the file is, and then a seal that ties it to the tensors. */
#include "pipelines/pbuf/appendix.h"

#include "core/base/limits.h"
#include "core/model/metadata.h"
#include "pipelines/pbuf/packed_tensor.h"
#include "pipelines/pbuf/unpack.h"

enum { SEAL_SIZE = 8 };

static fx_coding coding_for(const fx_model *model)
{
    return (fx_coding){.position = (uint32_t)model->count, .index = FX_CLOSING_METADATA};
}

static uint64_t seal_of(fx_span stored, uint64_t last_seal)
{
    return fx_envelope_seal((fx_span){(const uint8_t *)&last_seal, sizeof last_seal}, stored);
}

static fx_status store(fx_buf *appendix, fx_span text, const fx_model *model, const fx_chain *chain,
                       fx_error *err)
{
    if (text.size > FX_MAX_HEADER)
        return fx_fail_with_hint(err, FX_ERR_DATA, "write safetensors instead",
                                 "its metadata takes more than the limit of %d bytes",
                                 FX_MAX_HEADER);
    fx_room room = {fx_buf_room(appendix, fx_chain_bound(text.size)), 0, fx_chain_bound(text.size)};
    if (!room.data)
        return fx_out_of_memory(err);
    FX_TRY(fx_chain_seal(chain, coding_for(model), text, &room, err));
    appendix->size += room.size;
    return FX_OK;
}

fx_status fx_appendix_make(fx_buf *appendix, const fx_model *model, const fx_chain *chain,
                           uint64_t seal, fx_error *err)
{
    fx_buf text = {0};
    fx_metadata_append(&text, model->metadata);
    fx_status st = fx_buf_check(&text, err);
    if (st == FX_OK)
        st = store(appendix, fx_buf_span(&text), model, chain, err);
    fx_buf_release(&text);
    FX_TRY(st);
    fx_buf_number(appendix, seal_of(fx_buf_span(appendix), seal), SEAL_SIZE);
    return fx_buf_check(appendix, err);
}

static const fx_packed_tensor *last_tensor(const fx_model *model)
{
    return model->tensors[model->count - 1].detail;
}

static fx_status fetch(fx_model *model, fx_extent field, fx_span *stored, fx_error *err)
{
    if (field.size <= SEAL_SIZE)
        return fx_reject(err, "it is missing, though the file was written with some");
    if (field.size > fx_chain_bound(FX_MAX_HEADER))
        return fx_reject(err, "it takes more than the limit of %d bytes", FX_MAX_HEADER);
    uint8_t *bytes = fx_arena_alloc(&model->arena, field.size, 1);
    if (!bytes)
        return fx_out_of_memory(err);
    FX_TRY(fx_input_read(&model->input, field.offset, bytes, field.size, err));
    *stored = (fx_span){bytes, field.size - SEAL_SIZE};
    uint64_t seal = seal_of(*stored, last_tensor(model)->envelope.seal);
    if (fx_load(bytes + stored->size, SEAL_SIZE) != seal)
        return fx_reject(err, "the checksum does not match: it is damaged, or is another file's");
    return FX_OK;
}

fx_status fx_appendix_read(fx_model *model, fx_extent field, fx_error *err)
{
    fx_packed_state *state = model->state;
    if (!state->packing.sealed || !state->packing.recipe.has_metadata)
        return FX_OK;
    fx_status st = fetch(model, field, &state->appendix, err);
    FX_TRY(fx_wrap(err, st, "its metadata"));
    model->metadata = json_object();
    if (!model->metadata)
        return fx_out_of_memory(err);
    return state->packing.encrypted ? FX_OK : fx_appendix_open(model, err);
}

static fx_status take_entry(void *metadata, const char *key, const json_t *value, fx_error *err)
{
    if (!json_is_string(value))
        return fx_reject(err, "the value of '%.200s' is not text", key);
    return json_object_set(metadata, key, (json_t *)value) ? fx_out_of_memory(err) : FX_OK;
}

bool fx_appendix_is_locked(const fx_model *model)
{
    return fx_packing_of(model) && fx_packed_state_of(model)->appendix.size;
}

fx_status fx_appendix_open(const fx_model *model, fx_error *err)
{
    if (!fx_appendix_is_locked(model))
        return FX_OK;
    fx_packed_state *state = model->state;
    FX_TRY(fx_packed_resume(state, last_tensor(model)->recipe, err));

    fx_buf text = {0};
    fx_room room = {fx_buf_room(&text, state->appendix.size), 0, state->appendix.size};
    fx_status st = fx_buf_check(&text, err);
    if (st == FX_OK)
        st = fx_chain_unseal(state->chain, coding_for(model), state->appendix, &room, err);
    if (st == FX_OK)
        st = fx_json_each_member((fx_span){room.data, room.size}, take_entry, model->metadata, err);
    if (st == FX_OK)
        state->appendix = (fx_span){0};
    fx_buf_release(&text);
    return fx_wrap(err, st, "its metadata");
}

fx_status fx_appendix_unlock(const fx_model *model, fx_error *err)
{
    fx_status st = fx_blame_damage(err, fx_appendix_open(model, err));
    return fx_wrap(err, st, "cannot read '%s'", model->path);
}
