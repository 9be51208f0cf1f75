// What scontrol says of a job's nodes.
// Instruments: src/launch/slurm.cc
#include "fuzz/fuzz.h"
#include "launch/slurm.h"

namespace lionet {

std::vector<std::string> FuzzSeeds() {
  return {"  Nodes=a[1-2] CPU_IDs=0 Mem=100 GRES=gpu:a100:2(IDX:0,3),bandwidth(CNT:100)"};
}

void Fuzz(std::string_view bytes) { ParseSlurmGres({"JobId=7", std::string(bytes)}, "7"); }

}  // namespace lionet
