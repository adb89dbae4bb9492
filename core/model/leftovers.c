/* Knows the leftovers by name and rank. Nothing else tells one from a weight that was lost. */
#include "core/model/leftovers.h"

#include <fnmatch.h>

#include "core/model/patchwork.h"

static const struct {
    const char *glob;
    size_t rank;
} leftovers[] = {
    {"*embeddings.position_ids", 2},
    {"*embeddings.token_type_ids", 2},
    {"*attn.bias", 4},
    {"*attention.bias", 4},
    {"*attn.causal_mask", 4},
    {"*.masked_bias", 0},
    {"*.rotary_emb.inv_freq", 1},
    {"*decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight", 2},
};

bool fx_tensor_is_leftover(const fx_tensor *tensor)
{
    for (size_t i = 0; i < FX_COUNT(leftovers); i++)
        if (tensor->rank == leftovers[i].rank && fnmatch(leftovers[i].glob, tensor->name, 0) == 0)
            return true;
    return false;
}

fx_status fx_model_add_leftovers(fx_model **completed, const fx_model *model,
                                 const fx_model *template, fx_error *err)
{
    *completed = NULL;
    for (const fx_tensor *t = template->tensors; t < template->tensors + template->count; t++) {
        if (fx_model_find(model, t->name) || !fx_tensor_is_leftover(t))
            continue;
        if (!*completed)
            FX_TRY(fx_patchwork_new(completed, model, err));
        FX_TRY(fx_patchwork_add(*completed, template, t, err));
    }
    if (!*completed)
        return FX_OK;
    (*completed)->size = model->size;
    for (size_t i = 0; i < model->count; i++)
        FX_TRY(fx_patchwork_add(*completed, model, &model->tensors[i], err));
    return fx_model_index_names(*completed, err);
}
