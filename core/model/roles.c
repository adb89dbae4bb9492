/* What the frameworks' names say about a tensor. */
#include "core/model/model.h"

bool fx_tensor_is_counter(const fx_tensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.');
    return fx_streq(dot ? dot + 1 : tensor->name, "num_batches_tracked");
}

bool fx_tensor_is_opaque(const fx_tensor *tensor)
{
    return fx_streq(tensor->name, FX_OPAQUE_NAME) && tensor->rank == 1;
}
