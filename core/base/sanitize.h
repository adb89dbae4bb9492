/* FX_ASAN is 1 in a build with AddressSanitizer, where pooled memory would hide overruns. */
#ifndef FX_CORE_BASE_SANITIZE_H
#define FX_CORE_BASE_SANITIZE_H

#if defined(__SANITIZE_ADDRESS__)
#define FX_ASAN 1
#elif defined(__has_feature)
#define FX_ASAN __has_feature(address_sanitizer)
#else
#define FX_ASAN 0
#endif

#endif
