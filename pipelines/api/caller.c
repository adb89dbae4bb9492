/* The library's version, and a caller's options. */
#include "core/base/cpus.h"
#include "pipelines/api/api.h"

const char *fx_version(void)
{
    return FX_VERSION;
}

/* The caller's header may be older or newer than ours. */
fx_status fx_growing_copy(void *copy, fx_growing type, const void *given, size_t given_size,
                          fx_error *err)
{
    memset(copy, 0, type.size);
    if (!given)
        return FX_OK;
    if (given_size < type.first_size)
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 fx_label_printf("pass sizeof(%s)", type.name).text,
                                 "no release has options of %zu bytes", given_size);
    for (size_t i = type.size; i < given_size; i++)
        if (((const uint8_t *)given)[i] != 0)
            return fx_fail_with_hint(err, FX_ERR_USAGE, "install a later libfx",
                                     "an option is set that libfx %s does not have", FX_VERSION);
    memcpy(copy, given, FX_MIN(given_size, type.size));
    return FX_OK;
}

fx_status fx_caller_init(fx_caller *caller, const fx_options *options, size_t options_size,
                         fx_error *err)
{
    static const fx_growing type = FX_GROWING(fx_options, bases);
    fx_options given;
    FX_TRY(fx_growing_copy(&given, type, options, options_size, err));
    caller->ctx = (fx_context){.threads = given.threads ? given.threads : fx_cpu_count(),
                               .warn = given.warn,
                               .user = given.user,
                               .readers = &caller->readers};
    caller->bases = given.bases;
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
