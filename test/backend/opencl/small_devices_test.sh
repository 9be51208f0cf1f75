#!/bin/bash
# The op table and the golden cases on PoCL, made to pass for small devices. The limits on work
# groups are PoCL's own, so it refuses a launch that breaks them.
set -eu
[[ -f /etc/OpenCL/vendors/pocl.icd ]] || { echo "needs PoCL" && exit 77; }
export OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd
# One build of a kernel then serves every group size, and is the one that PoCL gives to be cached.
export POCL_WORK_GROUP_SPECIALIZATION=0

golden() {
  python3 -B "$SOURCE_DIR/test/e2e/golden_test.py" --device opencl
}

# check PATTERN...: `lionet devices` shows each limit, and all is right under them.
check() {
  local devices pattern
  devices=$("$LIONET" devices)
  echo "== $* (at $SECONDS s)"
  for pattern; do grep -qE "^ +$pattern\$" <<<"$devices"; done
  "$LIONET_TEST" --gtest_brief=1 --gtest_filter='OpTable*/opencl_*'
  golden
}

# The unit tests run the op table on the device as it is.
golden
POCL_MAX_WORK_GROUP_SIZE=1 check 'work group +up to 1 threads'
POCL_MAX_WORK_GROUP_SIZE=16 POCL_MAX_PTHREAD_COUNT=1 LIONET_OPENCL_LIMITS=local_memory=2KiB \
  check 'work group +up to 16 threads' 'compute units +1' 'local memory +2.0 KiB'
POCL_MAX_WORK_GROUP_SIZE=64 LIONET_OPENCL_LIMITS=without=cl_khr_fp16,without=cl_khr_fp64 \
  check 'work group +up to 64 threads' 'fp16 +no' 'fp64 +no'
