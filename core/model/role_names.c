/* What the frameworks' names and dtypes say about a tensor. */
#include "core/model/model.h"

static const struct {
    const char *name;
    const char *words; /* With which PyTorch and Keras end the name of such a tensor. */
} roles[] = {
    [FX_ROLE_WEIGHT] = {"weight", "weight bias kernel gamma beta"},
    [FX_ROLE_STATISTIC] = {"statistic", "running_mean running_var moving_mean moving_variance"},
    [FX_ROLE_COUNTER] = {"counter", "num_batches_tracked"},
    [FX_ROLE_OPAQUE] = {"opaque", ""},
};

/* Of a lone integer, these say that it counts. */
static const char counting_words[] =
    "step steps _step global_step num_steps num_updates n_averaged "
    "iter iteration iterations epoch count counter";

const char *fx_role_name(fx_role role)
{
    return roles[role].name;
}

/* The last word of a name, after PyTorch's dot or Keras's slash, and without Keras 2's ":0". */
static fx_label last_word(const char *name)
{
    const char *word = name + strlen(name);
    while (word > name && !strchr("./", word[-1]))
        word--;
    return fx_label_printf("%.*s", (int)strcspn(word, ":"), word);
}

fx_role fx_role_by_name(const fx_tensor *tensor)
{
    if (tensor->role_source == FX_ROLE_STATED)
        return tensor->role;
    fx_role role = tensor->role;
    fx_label word = last_word(tensor->name);
    for (fx_role each = 0; each < FX_COUNT(roles) && *word.text; each++)
        if (fx_word_in(word.text, roles[each].words))
            role = each;
    if (tensor->count == 1 && fx_tensor_holds_integers(tensor) && *word.text &&
        fx_word_in(word.text, counting_words))
        role = FX_ROLE_COUNTER;
    bool is_opaque = fx_tensor_carries_text(tensor) || fx_tensor_holds_integers(tensor) ||
                     tensor->dtype == FX_F8_E8M0; /* The exponents of blocks of codes. */
    return role == FX_ROLE_WEIGHT && is_opaque ? FX_ROLE_OPAQUE : role;
}

bool fx_tensor_carries_text(const fx_tensor *tensor)
{
    return fx_streq(tensor->name, FX_OPAQUE_NAME) && tensor->rank == 1;
}
