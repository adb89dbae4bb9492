/* The library's version, and a caller's options. */
#include "core/base/pool.h"
#include "pipelines/api/api.h"

const char *fx_version(void)
{
    return FX_VERSION;
}

fx_status fx_caller_init(fx_caller *caller, const fx_options *options, fx_error *err)
{
    fx_options given = options ? *options : (fx_options){0};
    caller->ctx = (fx_context){.threads = given.threads ? given.threads : fx_cpu_count(),
                               .warn = given.warn,
                               .user = given.user};
    if (!given.key_file)
        return FX_OK;
    const char **files = FX_NEW(&caller->arena, const char *, 1);
    if (!files || !(files[0] = fx_arena_strdup(&caller->arena, given.key_file)))
        return fx_out_of_memory(err);
    caller->keys = (fx_keyring){.files = files, .file_count = 1};
    return FX_OK;
}

void fx_caller_release(fx_caller *caller)
{
    fx_keyring_release(&caller->keys);
    fx_arena_release(&caller->arena);
}
