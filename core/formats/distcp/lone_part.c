/* Knows one part of a sharded model by its name. Its content would pass for a whole model. */
#include <fnmatch.h>
#include <stdlib.h>

#include "core/base/path.h"
#include "core/formats/distcp/distcp.h"

/* The 3 of model-00001-of-00003.safetensors, and 1 for any other name. */
static unsigned long shard_count(const char *name)
{
    if (fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9]*.*", name, 0) != 0 ||
        !fx_word_in(fx_path_extension(name), ".safetensors .bin .pt .pth .ckpt"))
        return 1;
    return strtoul(strrchr(name, '-') + 1, NULL, 10);
}

fx_status fx_check_is_whole(fx_model *model, fx_error *err)
{
    const char *name = fx_path_base(model->path);
    if (fx_ends_with(name, ".distcp") || fnmatch("__[0-9]*" FX_DISTCP_INDEX, name, 0) == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "name the folder that has all parts and their " FX_DISTCP_INDEX,
                                 "it is one rank's part of a torch.distributed.checkpoint");
    unsigned long count = shard_count(name);
    if (count <= 1)
        return FX_OK;
    return fx_model_omit(
        model,
        (fx_omission){"other shards",
                      fx_label_printf("this file is only one of a model's %lu shards", count).text,
                      "name the folder that has them all, or their index"},
        err);
}
