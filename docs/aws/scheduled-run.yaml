AWSTemplateFormatVersion: "2010-09-09"
Description: Runs one scopeleak scenario on a schedule in CodeBuild, with its roles and alarms.

Parameters:
  ScenarioName:
    Description: The scenario's `name`. The alarms watch this value of the Scenario dimension.
    Type: String
    AllowedPattern: "[!-$&-~][ -$&-~]{0,99}"
  MetricNamespace:
    Description: The scenario's `cloudwatch.namespace`.
    Type: String
    Default: ScopeLeak
  MemoryId:
    Description: The memory to test. The scenario reads it as env.MEMORY_ID.
    Type: String
    AllowedPattern: "[a-zA-Z][a-zA-Z0-9_-]{0,99}-[a-zA-Z0-9]{10}"
  TenantRoleArn:
    Description: The role that your application gives each user. The scenario reads it as env.TENANT_ROLE_ARN.
    Type: String
    AllowedPattern: "arn:[a-z-]+:iam::[0-9]{12}:role/.+"
  MemoryKeyArn:
    Description: Optional. The customer-managed KMS key of the memory.
    Type: String
    Default: ""
  RuntimeId:
    Description: Optional. The agent runtime whose test sessions the run stops, and whose logs it may search.
    Type: String
    Default: ""
  SigningKeySecretArn:
    Description: Optional. A Secrets Manager secret that the scenario reads as env.TEST_SIGNING_KEY.
    Type: String
    Default: ""
  Every:
    Description: The time between runs.
    Type: String
    Default: 12h
    AllowedValues: [30m, 1h, 6h, 12h, 24h]
  Timeout:
    Description: The limit on one run, cleanup included. `scopeleak plan` estimates what a run needs.
    Type: String
    Default: 20m
    AllowedValues: [20m, 45m, 90m, 3h, 6h]

Mappings:
  Intervals:
    30m: { Schedule: rate(30 minutes), Seconds: 1800, WarmUpMinutes: 90 }
    1h: { Schedule: rate(1 hour), Seconds: 3600, WarmUpMinutes: 180 }
    6h: { Schedule: rate(6 hours), Seconds: 21600, WarmUpMinutes: 1080 }
    12h: { Schedule: rate(12 hours), Seconds: 43200, WarmUpMinutes: 2160 }
    24h: { Schedule: rate(1 day), Seconds: 86400, WarmUpMinutes: 2880 }
  # Past scopeleak's own --timeout, so that a slow run still publishes and uploads its reports.
  BuildTimeouts:
    20m: { Minutes: 29 }
    45m: { Minutes: 55 }
    90m: { Minutes: 100 }
    3h: { Minutes: 190 }
    6h: { Minutes: 370 }

Conditions:
  HasKey: !Not [!Equals [!Ref MemoryKeyArn, ""]]
  HasRuntime: !Not [!Equals [!Ref RuntimeId, ""]]
  HasSigningKey: !Not [!Equals [!Ref SigningKeySecretArn, ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - { Status: Enabled, Prefix: reports/, ExpirationInDays: 90 }

  RunLog:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  OperatorRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: codebuild.amazonaws.com }
            Action: sts:AssumeRole
            Condition:
              StringEquals: { "aws:SourceAccount": !Ref "AWS::AccountId" }
      Policies:
        - PolicyName: scopeleak
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ActAsTestPrincipals
                Effect: Allow
                Action: [sts:AssumeRole, sts:TagSession]
                Resource: !Ref TenantRoleArn
              - Sid: SeedAndCleanUp
                Effect: Allow
                Action:
                  - bedrock-agentcore:GetMemory
                  - bedrock-agentcore:CreateEvent
                  - bedrock-agentcore:ListSessions
                  - bedrock-agentcore:ListEvents
                  - bedrock-agentcore:DeleteEvent
                  - bedrock-agentcore:BatchCreateMemoryRecords
                  - bedrock-agentcore:BatchDeleteMemoryRecords
                  - bedrock-agentcore:ListMemoryRecords
                  - bedrock-agentcore:DeleteMemoryRecord
                Resource: !Sub arn:${AWS::Partition}:bedrock-agentcore:${AWS::Region}:${AWS::AccountId}:memory/${MemoryId}
              - !If
                - HasKey
                - Sid: UseMemoryKey
                  Effect: Allow
                  Action: [kms:Decrypt, kms:DescribeKey, kms:GenerateDataKey]
                  Resource: !Ref MemoryKeyArn
                  Condition:
                    StringLike: { "kms:ViaService": bedrock-agentcore.* }
                - !Ref AWS::NoValue
              - !If
                - HasRuntime
                - Sid: StopTestSessions
                  Effect: Allow
                  Action: bedrock-agentcore:StopRuntimeSession
                  Resource:
                    - !Sub arn:${AWS::Partition}:bedrock-agentcore:${AWS::Region}:${AWS::AccountId}:runtime/${RuntimeId}
                    - !Sub arn:${AWS::Partition}:bedrock-agentcore:${AWS::Region}:${AWS::AccountId}:runtime/${RuntimeId}/*
                - !Ref AWS::NoValue
              - !If
                - HasRuntime
                - Sid: SearchAgentLogs
                  Effect: Allow
                  Action: logs:FilterLogEvents
                  Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/bedrock-agentcore/runtimes/${RuntimeId}-*
                - !Ref AWS::NoValue
              - Sid: PublishMetrics
                Effect: Allow
                Action: cloudwatch:PutMetricData
                Resource: "*"
                Condition:
                  StringEquals: { "cloudwatch:namespace": !Ref MetricNamespace }
        - PolicyName: codebuild
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt RunLog.Arn
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub ${Bucket.Arn}/input/*
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub ${Bucket.Arn}/reports/*
              - !If
                - HasSigningKey
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref SigningKeySecretArn
                - !Ref AWS::NoValue

  Run:
    Type: AWS::CodeBuild::Project
    Properties:
      ServiceRole: !GetAtt OperatorRole.Arn
      ConcurrentBuildLimit: 1
      TimeoutInMinutes: !FindInMap [BuildTimeouts, !Ref Timeout, Minutes]
      Artifacts: { Type: NO_ARTIFACTS }
      LogsConfig:
        CloudWatchLogs: { Status: ENABLED, GroupName: !Ref RunLog }
      Environment:
        Type: LINUX_CONTAINER
        ComputeType: BUILD_GENERAL1_SMALL
        Image: aws/codebuild/standard:7.0
        EnvironmentVariables:
          - { Name: BUCKET, Value: !Ref Bucket }
          - { Name: RUN_TIMEOUT, Value: !Ref Timeout }
          - { Name: MEMORY_ID, Value: !Ref MemoryId }
          - { Name: TENANT_ROLE_ARN, Value: !Ref TenantRoleArn }
          - !If
            - HasSigningKey
            - { Name: TEST_SIGNING_KEY, Type: SECRETS_MANAGER, Value: !Ref SigningKeySecretArn }
            - !Ref AWS::NoValue
      Source:
        Type: NO_SOURCE
        BuildSpec: |
          version: 0.2
          phases:
            build:
              commands:
                - aws s3 cp --quiet "s3://$BUCKET/input/scopeleak" .
                - aws s3 cp --quiet "s3://$BUCKET/input/scenario.yaml" .
                - chmod +x scopeleak
                - ./scopeleak run scenario.yaml --out report --timeout "$RUN_TIMEOUT"
              finally:
                - aws s3 cp --quiet --recursive report "s3://$BUCKET/reports/$CODEBUILD_BUILD_NUMBER/"

  ScheduleRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sts:AssumeRole
      Policies:
        - PolicyName: start
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: "codebuild:StartBuild", Resource: !GetAtt Run.Arn }

  Schedule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: !FindInMap [Intervals, !Ref Every, Schedule]
      Targets:
        - { Id: run, Arn: !GetAtt Run.Arn, RoleArn: !GetAtt ScheduleRole.Arn }

  Topic:
    Type: AWS::SNS::Topic

  LeakAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${MetricNamespace}-${ScenarioName}-leak
      AlarmDescription: A scopeleak marker crossed a boundary. Only a whole, isolated run clears this alarm.
      Namespace: !Ref MetricNamespace
      MetricName: Leaks
      Dimensions: [{ Name: Scenario, Value: !Ref ScenarioName }]
      Statistic: Maximum
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      Period: 60
      EvaluationPeriods: 1
      TreatMissingData: ignore
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  HeartbeatAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${MetricNamespace}-${ScenarioName}-heartbeat
      AlarmDescription: No scopeleak run has reached a verdict for three intervals, so a leak would go unseen.
      Namespace: !Ref MetricNamespace
      MetricName: ConclusiveRuns
      Dimensions: [{ Name: Scenario, Value: !Ref ScenarioName }]
      Statistic: Sum
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      Period: !FindInMap [Intervals, !Ref Every, Seconds]
      EvaluationPeriods: 3
      TreatMissingData: breaching
      WarmUpConfiguration:
        WarmUpPeriodDurationInMinutes: !FindInMap [Intervals, !Ref Every, WarmUpMinutes]
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

Outputs:
  Bucket:
    Description: Upload input/scopeleak and input/scenario.yaml here. Each run's reports go under reports/.
    Value: !Ref Bucket
  OperatorRoleArn:
    Description: Add this principal to the tenant role's trust policy.
    Value: !GetAtt OperatorRole.Arn
  Project:
    Description: The CodeBuild project, for starting a run by hand.
    Value: !Ref Run
  TopicArn:
    Description: Subscribe your pager to this topic.
    Value: !Ref Topic
