/* What the frameworks' names say about a tensor. */
#include "core/model/model.h"

fx_label fx_positional_name(size_t position)
{
    return fx_label_printf("arr_%zu", position);
}

static const char *after_last_dot(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

bool fx_tensor_is_counter(const fx_tensor *tensor)
{
    return fx_streq(after_last_dot(tensor->name), "num_batches_tracked");
}

bool fx_tensor_is_parameter(const fx_tensor *tensor)
{
    return fx_word_in(after_last_dot(tensor->name), "weight bias");
}

bool fx_tensor_is_opaque(const fx_tensor *tensor)
{
    return fx_streq(tensor->name, FX_OPAQUE_NAME) && tensor->rank == 1;
}

/* The last word of a name, after PyTorch's dot or Keras's slash, and without Keras 2's ":0". */
static fx_label last_word(const char *name)
{
    const char *word = name + strlen(name);
    while (word > name && !strchr("./", word[-1]))
        word--;
    return fx_label_printf("%.*s", (int)strcspn(word, ":"), word);
}

bool fx_tensor_is_statistic(const fx_tensor *tensor)
{
    return fx_word_in(last_word(tensor->name).text,
                      "running_mean running_var moving_mean moving_variance num_batches_tracked");
}
