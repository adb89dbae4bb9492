/* XXH3, for hashes of much data. */
#ifndef FX_CORE_BASE_XXH3_H
#define FX_CORE_BASE_XXH3_H

#include <xxhash.h>
/* Where the library has it, this gives the same hashes with the CPU's widest vectors. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#endif
