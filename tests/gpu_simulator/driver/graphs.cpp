// Graphs of kernels. Capturing a stream is not simulated, so every such call is refused.
#include <algorithm>
#include <map>
#include <set>

#include "counts.h"
#include "launches.h"
#include "streams.h"

using namespace simulator;

struct CUgraphNode_st {
  CUgraph graph;
  Launch launch;
  std::vector<CUgraphNode> dependencies;
};

struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};

struct CUgraphExec_st {
  std::vector<CUgraphNode> order;
  std::map<CUgraphNode, Launch> launches;  // copies: the graph may change, or be destroyed
};

// A handle's memory is never freed, so a stale one is always recognised.
static auto& live_handles = *new std::set<const void*>;

template <class T>
static T* made(T* handle) {
  live_handles.insert(handle);
  return handle;
}

template <class T>
static T& alive(T* handle) {
  require(live_handles.count(handle));
  return *handle;
}

// The latest nodes go first wherever that is allowed, so that a missing edge shows.
static void schedule(CUgraphNode node, CUgraphExec_st& executable) {
  if (!executable.launches.emplace(node, node->launch).second) return;
  for (CUgraphNode dependency : node->dependencies) schedule(dependency, executable);
  executable.order.push_back(node);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return in_context([&] {
    require(flags == 0);
    *graph = made(new CUgraph_st);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return in_context([&] {
    require(dependencies || count == 0);
    std::vector<CUgraphNode> before(dependencies, dependencies + count);
    require(std::set(before.begin(), before.end()).size() == count);
    for (CUgraphNode each : before) require(alive(each).graph == graph);
    Launch launch = checked_launch(*parameters);
    alive(graph).nodes.push_back(*node = made(new CUgraphNode_st{graph, launch, before}));
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&] {
    for (CUgraphNode node : alive(graph).nodes) live_handles.erase(node);
    live_handles.erase(graph);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return in_context([&] {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    auto& nodes = alive(graph).nodes;
    *executable = made(new CUgraphExec_st);
    std::for_each(nodes.rbegin(), nodes.rend(), [&](auto node) { schedule(node, **executable); });
    simulator_counts.graphs_made++, simulator_counts.graphs_alive++;
  });
}

// Launches that are already queued are not affected.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return in_context([&] {
    require(alive(executable).launches.count(&alive(node)));
    executable->launches.at(node) = checked_launch(*parameters);
    simulator_counts.node_updates++;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&] {
    for (auto node : alive(executable).order) submit_launch(stream, executable->launches.at(node));
    simulator_counts.graph_launches++;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return in_context([&] {
    alive(executable) = {};
    live_handles.erase(executable);
    simulator_counts.graphs_alive--;
  });
}
