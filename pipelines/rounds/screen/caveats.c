/* Warns of weights that do not count. */
#include "pipelines/rounds/screen/caveats.h"

void fx_warn_of_caveats(const fx_aggregation *of, const fx_context *ctx)
{
    bool differ = false;
    for (size_t i = 1; i < of->count; i++)
        differ |= of->weights[i] != of->weights[0];
    if (differ && !of->method->uses_weights)
        fx_warn(ctx, "%s counts every site alike: the weights only add up", of->method->name);
}
